"""Trains LeNet-5 on the bundled digits, saves it in the current folder, and uses the saved copy."""

import pylenet

(x, y), test = pylenet.datasets.load("sample")  # or "mnist", or the path of your own data
x_test, y_test = test

model = pylenet.models.lenet5(seed=0)
model.summary()
model.fit(x, y, epochs=5, validation_split=0.1)
print(f"test accuracy: {model.evaluate(x_test, y_test).accuracy:.1%}")

model.save("quick_start.safetensors")
model = pylenet.load("quick_start.safetensors")
print("predicted:", model.predict(x_test[:10]))
print("labels:   ", y_test[:10])
