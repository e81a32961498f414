from pipeline_alex import console


def test_cached_images_do_not_shorten_the_time_left(monkeypatch, said):
    monkeypatch.setattr(console.time, "monotonic", lambda: now)
    now = 0
    progress = console.Progress("features", 1000)
    progress.skip(500)
    now = 20
    progress.advance(100)
    assert said == ["features: 600 of 1,000, 5 images/s, 1:20 left"]
