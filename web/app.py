"""The app factory."""

from flask import Flask

from storysofar.access.keys import Gate, remember_owner_key
from storysofar.config.settings import Settings
from storysofar.launch.service import Service
from storysofar.memory.tokens import encoding
from web.addresses import Anything
from web.api import catalogue, chat, dialogs, facts, memory, messages, money, proxy, status, sync
from web.context import MOST_BODY_BYTES
from web.dashboard import install_dashboard
from web.errors import as_refusal, error_response
from web.guards import install_guards, install_limits


def create_app(settings: Settings) -> Flask:
    app = Flask(__name__, "/assets", "dashboard/static", template_folder="dashboard/templates")
    # One byte more, so that a body sent in chunks is seen to be too long rather than cut off.
    app.config["MAX_CONTENT_LENGTH"] = MOST_BODY_BYTES + 1
    service = app.extensions["storysofar"] = Service(settings)
    app.register_error_handler(Exception, lambda error: error_response(as_refusal(error)))
    install_guards(app, Gate(settings, service.database))
    install_limits(app, service)
    app.url_map.converters["anything"] = Anything
    for interface in (proxy, chat, catalogue, dialogs, facts, messages, memory, money, status, sync):
        app.register_blueprint(interface.api)
    install_dashboard(app)
    remember_owner_key(settings, service.database)
    encoding()  # or the first chat would wait for the vocabulary
    return app
