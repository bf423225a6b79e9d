"""Plain SMC with as many particles as fit in the given seconds, such as those that distill took."""

from common import arguments, row, run_command
from samplers import targets

FEW, MANY, MOST = 8192, 32768, 2**20


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("budgets", nargs="+", metavar="TARGET=SECONDS")
    options = parser.parse_args()
    row("Target", "Particles", "Seconds", "log Z error", "Its stderr")
    for name, seconds in (each.split("=") for each in options.budgets):
        overrides, truth = targets(options.data_dir)[name]

        def run(particles: int, overrides: list[str] = overrides) -> dict:
            return run_command("model=smc", *overrides, f"model.particles={particles}")

        few, many = (run(each)["train_seconds"] for each in (FEW, MANY))
        spare = (float(seconds) - few) / max(many - few, 0.01) * (MANY - FEW)
        particles = int(min(max(FEW + spare, FEW), MOST))
        found = run(particles)
        error = found["log_z"] - found.get("log_z_exact", truth)
        row(
            name,
            particles,
            f"{found['train_seconds']:.1f}",
            f"{error:+.4f}",
            f"{found['log_z_stderr']:.4f}",
        )


if __name__ == "__main__":
    main()
