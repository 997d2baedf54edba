# accelerate launch --config_file configs/one-gpu.yaml -m blinding train ...
compute_environment: LOCAL_MACHINE
distributed_type: "NO"
num_processes: 1
mixed_precision: "no"  # the recipe's `dtype` sets the number format
