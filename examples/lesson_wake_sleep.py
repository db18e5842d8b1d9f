"""Wake-sleep: awake, learn to generate what is recognised; asleep, to recognise what is dreamt."""

import numpy as np
from sklearn.datasets import load_digits

import layerwise as lw

digits = load_digits()
X = (digits.images > 8).astype(np.uint8) * 255

for epochs in (0, 60):
    net = lw.DBN([48, 16], epochs=20, wake_sleep_epochs=epochs, label_weight=0, random_state=0)
    bound = net.fit(X[:1500]).score_samples(X[1500:]).mean()
    print(f"{epochs} epochs of wake-sleep: new digits' log-likelihood is at least {bound:.1f}")

for line in np.hstack([np.pad(dream, 1) for dream in net.sample(7)]):
    print("".join(" .+#"[int(grey) // 64] for grey in line))
