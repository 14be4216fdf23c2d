"""Ollama's API, as translations to and from OpenAI's. Routing, keys, queue and counts are shared.

`routes` chooses what answers. `fields`, `options` and `messages` read a request. `generation` and
`embedding` make what a backend is sent, after `shortening`, and `answers` translates what it says.
`catalogue` lists the models, and `unloading` decides who may unload one.
"""
