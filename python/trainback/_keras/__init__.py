"""Keras 3 and TensorFlow. Imported only once a script has imported one of them itself."""
