# rla's private settings. Keep this file out of version control: it may hold a password.
#
# Every key is optional; null and '' mean unset. The values shown are the defaults.
# A value can come from the environment: ${NAME}, or ${NAME:-fallback}.
# Source paths are relative to this file's folder, unless the script passes code_root.

PROJECT_TYPE:
  # How each run's source snapshot is chosen.
  #   source: the folders in backup_code_dir
  #   lib:    the contents of lib_dir, for a project that is built before it runs
  backup_code_by: source

BACKUP_CONFIG:
  # Folders or files to copy in source mode, such as [src, configs].
  # Unset: the project's source and settings files (*.py, *.yaml, *.sh and the like).
  backup_code_dir:
  # The folder to copy in lib mode, such as build/lib.
  lib_dir:
  # Patterns to leave out, written as in .gitignore, such as [data/, '*.mp4'].
  # The project's own .gitignore files apply as well.
  ignore_code_paths:
  # Files larger than this many megabytes are left out, and named in a warning.
  max_file_mb: 10

# The views of each run's metrics. The record itself, metrics.jsonl, is always written.
#   stdout: the console    log: tables in log.txt    csv: progress.csv
#   json: progress.json    tensorboard: tb/events/
LOG_USED: [stdout, log, csv, json, tensorboard]

# torch or tensorflow. Unset: each checkpoint's format follows from what is in it.
DL_FRAMEWORK:

# Samples of CPU, memory, disk and NVIDIA GPUs, about every 30 seconds, in system.jsonl.
SYSTEM_METRICS: true

# All that the process prints, with secrets masked, in output.log.
CAPTURE_OUTPUT: true

# true: send each run to the remote while it trains, and when it ends.
# `rla push` and `rla pull` work either way. Try the settings with `rla remote check`.
SEND_LOG_FILE: false
REMOTE_SETTING:
  # The server's host name or address, or an alias from ~/.ssh/config.
  ftp_server:
  # Unset: the protocol's usual port.
  port:
  # Both are taken exactly as typed: 0123 and yes stay text. Quote one that contains ' #'.
  username:
  password:
  # The data root on the server. remote_log_root is another name for it.
  remote_data_root:
  # sftp, ftps (FTP with TLS), ftp (not encrypted), or local (a folder on this machine, such as a mount).
  # Unset: sftp, or local if no server is named.
  file_transfer_protocol:
  # For sftp: a private key to sign in with. password is then also tried as its passphrase.
  # With neither, the SSH agent and the keys in ~/.ssh are tried.
  key_file:
  # For sftp: the file of trusted host keys. Unset: the ones ssh uses.
  known_hosts:
  # For ftps: the certificate to trust. Unset: the system's authorities.
  ca_file:
  # Which of a run's directories move.
  kinds: [log, code, checkpoint, results, tmp_data, hyperparameter, archive_tester]
  # Files to leave out, written as in .gitignore against <kind>/<path in the run>: ['*.mp4', results/raw/].
  ignore:
  # The pause between passes while training, how long a silent server is waited for,
  # and how long the last pass may hold up the end of a run.
  interval_seconds: 60
  timeout_seconds: 20
  exit_seconds: 30
