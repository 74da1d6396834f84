"""Other engines, each run in the peers' own environment.

Vectors and the peers' indexes are cached in `~/.cache/lateshard-bench`, or `$LATESHARD_BENCH_CACHE`. Filling it
takes about five core-hours and 25 GB. To set the peers up:

    cd ~/.cache/lateshard-bench
    python -m venv peers
    peers/bin/pip install numpy scipy numba PyStemmer pyseismic-lsr bmp bm25s \\
        torch==2.11.0 fast-plaid==1.7.0.2110 xtr-warp-rs==2.1.0.2110
    peers/bin/pip install --no-deps --only-binary=:all: --platform manylinux_2_39_x86_64 --target tachiom tachiom

Where glibc is older than 2.39, also:

    micromamba create -p ./sysroot -c conda-forge 'sysroot_linux-64>=2.39'
"""
