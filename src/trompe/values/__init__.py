"""Plain values: images, scenes, requests and plans. None of them needs torch."""
