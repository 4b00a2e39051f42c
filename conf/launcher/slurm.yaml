# These go on top of local.yaml.
name: slurm

# For each run, under submitit's names. null leaves the choice to the cluster.
partition: null
account: null
qos: null
constraint: null
timeout_min: 60  # of one job. At its end the run is requeued, and goes on
gpus_per_node: null
cpus_per_task: null
mem_gb: null

signal_delay_s: 120  # time to finish an iteration and checkpoint; at most a quarter of the job's
additional_parameters: {}  # any other option of sbatch, like {gres: "gpu:a100:1"}
setup: []  # shell lines that run first, like ["module load cuda"]
