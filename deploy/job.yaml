# A sweep with one pod for each run. Set the image and the claim; see docs/containers.md.
apiVersion: batch/v1
kind: Job
metadata:
  name: driftwork
spec:
  completionMode: Indexed
  completions: 4  # the number of runs in the sweep
  parallelism: 2
  backoffLimitPerIndex: 2  # a run that fails does not stop the others
  podReplacementPolicy: Failed  # the old pod must let go of the run folder first
  podFailurePolicy:
    rules:
      # Evicted or preempted: the next pod goes on from the checkpoint.
      - action: Ignore
        onPodConditions:
          - type: DisruptionTarget
      # Bad input: trying again cannot help.
      - action: FailIndex
        onExitCodes:
          containerName: driftwork
          operator: In
          values: [2]
  template:
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 120  # to finish a step and save
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: driftwork
          image: registry.example.com/driftwork:VERSION
          args:
            - train
            - -m
            - seed=0,1
            - model=pis,smc
            - target=gmm25
            - out=runs/sweep  # fixed, so that a new pod finds the run
            - only=$(JOB_COMPLETION_INDEX)
          env:
            # torch would otherwise start a thread for each core of the node.
            - name: OMP_NUM_THREADS
              valueFrom:
                resourceFieldRef:
                  resource: requests.cpu
            # For logger=wandb, which works offline without it.
            - name: WANDB_API_KEY
              valueFrom:
                secretKeyRef:
                  name: wandb
                  key: api-key
                  optional: true
          resources:
            requests:
              cpu: "2"
              memory: 4Gi
            limits:
              memory: 4Gi
              # nvidia.com/gpu: 1  # with the CUDA image
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: workspace
              mountPath: /workspace
            - name: home
              mountPath: /tmp
      volumes:
        # The claim is not made here, so that deleting the Job cannot delete the runs.
        - name: workspace
          persistentVolumeClaim:
            claimName: driftwork
        - name: home
          emptyDir: {}
