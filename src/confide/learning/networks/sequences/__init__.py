"""DeepMood (Cao et al. 2017) for typing, and a two-layer biLSTM for motion."""
