# docker build -t driftwork .                                  for the CPU
# docker build -t driftwork:cuda --build-arg TORCH=cu130 .     for CUDA
ARG BASE=python:3.11.14-slim-bookworm
FROM ${BASE}

ENV PATH=/opt/venv/bin:$PATH
WORKDIR /opt/driftwork

# Only torch comes from its own index, which lacks some of the pinned versions of what it needs.
ARG TORCH=cpu
ARG TORCH_INDEX=https://download.pytorch.org/whl
COPY constraints.txt ./
RUN python -m venv /opt/venv \
    && pip install --no-cache-dir -c constraints.txt --no-deps --index-url "${TORCH_INDEX}/${TORCH}" torch

# The rest, with the CUDA libraries if this torch asks for them.
COPY pyproject.toml ./
RUN python -c "import tomllib; t = tomllib.load(open('pyproject.toml', 'rb')); p = t['project']; \
    print(*p['dependencies'], *p['optional-dependencies']['tensorboard'], *t['build-system']['requires'], sep='\n')" \
    > requirements.txt \
    && pip install --no-cache-dir -c constraints.txt -r requirements.txt

# The source comes last, so that an edit repeats only this step.
COPY README.md ./
COPY data data
COPY conf conf
COPY src src
RUN pip install --no-cache-dir --no-index --no-build-isolation . \
    && install -d -o 1000 -g 1000 /workspace

# There is no C compiler here, which torch would otherwise want for some products on a GPU.
ENV TORCH_DISABLE_NATIVE_JIT=1
# Under any --user, matplotlib and wandb need a home that they can write to, and torch a user name.
ENV HOME=/tmp USER=driftwork PYTHONUNBUFFERED=1
# A number, so that Kubernetes can tell that it is not root.
USER 1000:1000
# Mount your folder here. There is no VOLUME, whose anonymous volume hides the mount under buildah.
WORKDIR /workspace

# No shell stands between a signal and driftwork.
ENTRYPOINT ["driftwork"]
CMD ["--help"]
