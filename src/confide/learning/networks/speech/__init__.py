"""A convolutional network on MFCCs."""
