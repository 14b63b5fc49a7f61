#!/bin/bash
# Serve MLflow's UI, and keep copying to it the runs below the given folders:
#   sbatch mlflow.sbatch RUNS
#   ssh -J LOGIN_NODE -L 5000:localhost:5000 NODE      then open http://localhost:5000
# The server has no password, so by default it answers on its own node only. With LISTEN=0.0.0.0
# it answers the whole cluster, and jobs can set MLFLOW_TRACKING_URI=http://NODE:5000.
#SBATCH --job-name=dstrain-mlflow
#SBATCH --nodes=1
#SBATCH --cpus-per-task=2
#SBATCH --time=24:00:00

store=${STORE:-$HOME/.dstrain} port=${PORT:-5000}
mkdir -p "$store"
export MLFLOW_DISABLE_TELEMETRY=true MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false
export MLFLOW_TRACKING_URI=sqlite:///$store/mlflow.db
dstrain mirror --watch "$@" &
# Two programs that create the database at once break it, so the server goes second.
until [ -e "$store/mlflow.db" ]; do kill -0 $! && sleep 1 || exit; done
echo "MLflow is on $(hostname), port $port."
exec mlflow server --backend-store-uri "$MLFLOW_TRACKING_URI" --workers 1 \
    --artifacts-destination "$store/mlartifacts" --host "${LISTEN:-127.0.0.1}" --port "$port" \
    --allowed-hosts "localhost:*,127.0.0.1:*,$(hostname):*"
