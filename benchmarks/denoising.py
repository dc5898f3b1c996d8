"""`MCAE()` against its peers, by PSNR on new noisy rows against the clean ones.

python -m benchmarks.denoising --mnist F --fashion F --salsa F --martial F
python -m benchmarks.denoising --cases digits helix spectra --seeds 1

MCAE is told neither the noise nor any clean row. The peers are told the noise, and tune on the
first quarter of the new rows, clean values included. All are scored on the other three quarters.
"""

import argparse
import time
from collections import defaultdict

import jax
import numpy as np

from benchmarks.denoising_cases import OTHERS, SIX, Case, add_file_options, load_case
from benchmarks.denoising_peers import PEERS, Denoiser
from benchmarks.summary import mean_and_error
from mcae_jax import MCAE
from mcae_jax.display import markdown_table


def measure(case: Case, seed: int) -> dict[str, dict[str, float]]:
    tuning, test = slice(len(case.clean_new) // 4), slice(len(case.clean_new) // 4, None)
    scores, seconds, facts = {}, {}, {}

    def judge(denoise: Denoiser) -> float:
        return -case.score(denoise(case.noisy_new[tuning]), tuning)

    for name, fit in PEERS.items():
        start = time.perf_counter()
        denoise = fit(case.noisy, case.noise, judge, seed)
        seconds[name] = time.perf_counter() - start
        scores[name] = case.score(denoise(case.noisy_new[test]), test)
    for name, options in ("MCAE", {}), ("MCAE, α = 0", {"alpha": 0}):
        start = time.perf_counter()
        model = MCAE(bounds=case.bounds, random_state=seed, verbose=False).set_params(**options)
        model.fit(case.noisy)
        seconds[name] = time.perf_counter() - start
        scores[name] = case.score(model.denoise(case.noisy_new[test]), test)
        on_manifold = model.inverse_transform(model.transform(case.noisy_new[test]))
        facts[f"manifold alone, {name}"] = case.score(on_manifold, test)
        if not options:
            facts["noise / true"] = float(np.median(model.noise_)) / case.noise
            facts["dimension"] = model.latent_dim_
            facts["gain over PCA, estimated"], facts["its error"] = model.report().gain or (
                np.nan,
                np.nan,
            )
            facts["true"] = scores[name] - scores["PCA"]
    scores["MCAE − Wiener"] = scores["MCAE"] - scores["Wiener"]
    return {"PSNR in dB": scores, "Seconds to fit": seconds, "What MCAE found": facts}


def summarise(title: str, values: list[float]) -> str:
    if title == "Seconds to fit":
        return f"{max(values):.1f}"  # The first seed's, as a rule, since it compiles.
    return mean_and_error(values)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=SIX + OTHERS, default=SIX)
    parser.add_argument("--seeds", type=int, default=3)
    add_file_options(parser)
    options = parser.parse_args()
    tables = defaultdict(list)
    for name in options.cases:
        jax.clear_caches()
        runs = []
        for seed in range(options.seeds):
            runs.append(measure(load_case(name, options, seed), seed))
            print(name, seed, runs[-1], flush=True)
        for title, columns in runs[0].items():
            cells = [summarise(title, [run[title][column] for run in runs]) for column in columns]
            tables[title].append([name, *cells])
    for title, rows in tables.items():
        print(f"\n{title}\n\n{markdown_table(['', *runs[0][title]], rows)}")


if __name__ == "__main__":
    main()
