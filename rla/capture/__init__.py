"""Records what a script gives to TensorBoard's writers and to wandb, for `rla run` and `rla.wandb`."""
