"""Other supervisors' files to ours: supervisord, Procfile, pm2 and crontab."""

from .formats import FORMATS, import_file
from .imported import Imported

__all__ = ["FORMATS", "Imported", "import_file"]
