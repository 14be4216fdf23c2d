"""The keeper: requests wait with it until their model is ready. It never sees what they say."""
