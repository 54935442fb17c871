"""The usual names of a loss's Q outputs, among them those of TorchRL's losses."""

Q_OUTPUTS = (
    *("q", "q_real", "q_imagined", "q1", "q2", "q_mean", "mean_q", "q_value", "qvalue"),
    *("pred_value", "state_action_value"),
)
