"""`flask`, without the commands of other packages. Flask-Migrate's would load SQLAlchemy."""

from flask.cli import cli

cli._loaded_plugin_commands = True
cli.main(prog_name="flask")
