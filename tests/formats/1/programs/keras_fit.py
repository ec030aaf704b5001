"""Keras's fit on shuffled arrays. Usage: keras_fit.py FOLDER [STEP to stop at]"""

import sys

import keras
import numpy as np

import trainback

folder, last = [*sys.argv[1:], -1][:2]
trainback.seed(3)
x = (np.arange(96, dtype="float32") % 7).reshape(24, 4)
dense = keras.layers.Dense(1, use_bias=False, kernel_initializer="ones")
model = keras.Sequential([keras.Input([4]), keras.layers.Dropout(0.5), dense])
model.compile(keras.optimizers.SGD(0.5, momentum=0.5), loss=lambda y, output: y * output)
run = trainback.Run(folder, every=4)


def stop_if_due(batch, logs):
    if run.step == int(last):
        raise KeyboardInterrupt


stopper = keras.callbacks.LambdaCallback(on_train_batch_begin=stop_if_due)
run.fit(model, x, np.ones((24, 1), "float32"), 4, epochs=2, verbose=0, callbacks=[stopper])
