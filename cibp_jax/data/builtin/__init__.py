"""The datasets that --dataset names, and the steps that prepare them from their public downloads."""
