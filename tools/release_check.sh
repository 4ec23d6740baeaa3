#!/usr/bin/env bash
# Builds the last commit's sdist and wheel into dist/, and tries them and the git URL as a user would:
# each in a new environment outside the checkout. Usage: release_check.sh [STEP...]
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
steps=${*:-build numpy wheel oldest sdist git}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

# The tests and examples, without the package's source, and beside the real graphs if those are there.
mkdir source tests
git -C "$checkout" archive HEAD | tar -x -C source
cp -r source/{tests,examples,bench,docs,README.md,pyproject.toml} tests
[ ! -d "$checkout/../shared" ] || ln -s "$checkout/../shared" shared

new_environment() {
  rm -rf env run && mkdir run
  "${PYTHON:-python3}" -m venv env
  env/bin/pip install --quiet --disable-pip-version-check "$@"
}

import_data() (
  cd run
  ../env/bin/python ../tests/examples/make_dataset.py .
  ../env/bin/hopstore import demo.hop --edges edges.csv --nodes nodes.csv --label label
  ../env/bin/hopstore verify demo.hop
)

train_and_predict() (
  import_data
  cd run
  ../env/bin/hopstore train demo.hop --epochs 2 --checkpoint model.ckpt
  ../env/bin/hopstore predict demo.hop --checkpoint model.ckpt --out classes.parquet
  ../env/bin/python -c "
import pyarrow.parquet as pq
assert pq.read_table('classes.parquet').num_rows == 20_000"
)

test_wheel() {
  new_environment "$(echo "$checkout"/dist/*.whl)[pyg,bfloat16,dask]" pandas scipy pytest \
    pytest-timeout pytest-xdist "$@"
  env/bin/pip list --disable-pip-version-check | grep -E '^(numpy|torch|torch.geometric) '
  train_and_predict
  (cd tests && OMP_WAIT_POLICY=PASSIVE ../env/bin/pytest -q --numprocesses "$(nproc)" --maxschedchunk 20)
}

for step in $steps; do
  echo "== $step"
  case $step in
  build) # The wheel is built from the sdist.
    new_environment build auditwheel patchelf
    env/bin/python -m build --outdir built source
    rm -rf "$checkout/dist"
    PATH="$work/env/bin:$PATH" auditwheel repair --wheel-dir "$checkout/dist" built/*.whl
    cp built/*.tar.gz "$checkout/dist"
    ;;
  numpy)
    new_environment "$checkout"/dist/*.whl
    import_data
    env/bin/python -c "
import importlib.util
import hopstore as hs
assert importlib.util.find_spec('torch') is None
ds = hs.open('run/demo.hop')
nodes = ds.graph.sample([0, 1], [5, 5]).nodes
assert (ds.x[nodes] == ds.x.whole()[nodes]).all()
assert (ds.x.aggregate(nodes, [0, len(nodes)], 'max') == ds.x[nodes].max(0)).all()"
    ;;
  wheel) test_wheel ;;
  oldest) test_wheel 'torch==2.3.*' 'torch-geometric==2.6.*' ;;
  sdist)
    new_environment "$(echo "$checkout"/dist/*.tar.gz)[torch]"
    train_and_predict
    ;;
  git)
    new_environment torch "git+file://$checkout@$(git -C "$checkout" rev-parse HEAD)"
    train_and_predict
    ;;
  *)
    echo "Expected a step among build, numpy, wheel, oldest, sdist and git, got '$step'." >&2
    exit 2
    ;;
  esac
done
echo "Passed: $steps"
