"""The bidirectional LSTM and its CPU kernel."""
