"""Few-shot experiments on the papers' tasks: sine regression and image classification."""
