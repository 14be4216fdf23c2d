"""Questions whose right answer is known, and how a server does at them."""
