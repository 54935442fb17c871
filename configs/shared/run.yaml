# Defaults that every pipeline shares. docs/configuration.md explains each key.
defaults:
  - _self_
  - override /hydra/hydra_logging: none
  - override /hydra/job_logging: none

seed: 0
run_dir: null
device: auto
precision: auto
compile: auto
logger: csv
data:
  path: null
  random_steps: 0
  standardize: false
log:
  every: 1000
eval:
  every: 50000
  episodes: 10
checkpoint:
  every: 10000

# A run writes only into its own folder, so Hydra's folders and log files are off.
hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: runs/.sweeps
    subdir: .
  callbacks:
    announce:
      _target_: offbeat.pipelines.launch.sweeps.Announce
  help:
    template: |
      Usage: --config-name PRESET [key=value ...]
             -m preset=A,B seed=0,1,2 [hydra/launcher=joblib|submitit_slurm] [key=value ...]

      $APP_CONFIG_GROUPS
      With --config-name PRESET, the settings are listed here:

      $CONFIG
