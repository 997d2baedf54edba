# For a model that outgrows one GPU: its blocks are sharded. This adds memory, and no speed.
compute_environment: LOCAL_MACHINE
distributed_type: FSDP
num_machines: 1
num_processes: 2
mixed_precision: "no"
fsdp_config:
  fsdp_version: 2
