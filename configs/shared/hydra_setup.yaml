# A run writes only into its own folder, so Hydra's folders and log files are off.
defaults:
  - _self_
  - override /hydra/hydra_logging: none
  - override /hydra/job_logging: none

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
      The settings of that preset, or else of quickstart:

      $CONFIG
