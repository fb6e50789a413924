"""What the experiments share: training jobs, tests over seeds, figures and the final report."""
