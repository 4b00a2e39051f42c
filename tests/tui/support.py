from tests.support import until


def screen_text(app):
    """What the user sees."""
    return "\n".join(strip.text for strip in app.screen._compositor.render_strips())


async def see(app, text):
    try:
        await until(lambda: text in screen_text(app))
    except AssertionError:
        raise AssertionError(f"{text!r} never showed on:\n{screen_text(app)}") from None
