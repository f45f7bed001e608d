"""The job service, and its client."""

from tuner.commands.jobs.admission import problems_in
from tuner.commands.jobs.client import ServiceClient, is_loopback
from tuner.commands.jobs.records import Job, JobProgress, JobState, Refused
from tuner.commands.jobs.service import JobService

__all__ = ["Job", "JobProgress", "JobService", "JobState", "Refused", "problems_in"]
__all__ += ["ServiceClient", "is_loopback"]
