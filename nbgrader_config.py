c = get_config()  # noqa: F821

c.CourseDirectory.course_id = "proxlab"
c.CourseDirectory.solution_directory = "solutions"

# The hidden problem instances come from this seed. `proxlab init` draws a fresh one. Keep it from students.
c.Proxlab.seed = 20270102

# The share of the score that each started day of lateness costs.
c.Proxlab.late_percent_per_day = 0
# Both count from the student's due date, and are off by default.
# c.Proxlab.late_grace_minutes = 15  # work within them is on time
# c.Proxlab.late_cutoff_days = 3  # later work earns 0

# Assignments, such as exams, whose self-checks show what differs but give no hint and name no mistake.
# c.Proxlab.assignments_without_hints = ["admm"]

# How often a student can have practice feedback on one assignment.
# c.Proxlab.practice_attempts = 3

# Limits on student code, with their defaults. Seconds are CPU time plus time spent asleep.
# c.Proxlab.step_seconds = 4  # one top-level statement, or one call by a check
# c.Proxlab.notebook_seconds = 30  # of a student's cells, after which step_seconds halves
# c.Proxlab.memory_mb = 1024  # on top of the libraries and the lesson
# c.Proxlab.disk_mb = 100  # files in the scratch directory
# c.Proxlab.output_mb = 25  # the text shown of a notebook, and its figures
# c.Proxlab.result_mb = 32  # one value returned to a check
# c.Proxlab.nesting = 30  # depth of a returned value, and of directories
# c.Proxlab.file_mb = 100  # one submitted file
# c.Proxlab.download_mb = 10_000  # one download from a learning platform, unpacked

# Data outside source/ that student code may read.
# c.Proxlab.readable_paths = ["/srv/data"]

# Worked notebooks hold neither hidden regions nor marking guides.
c.ClearMarkScheme.enforce_metadata = False
c.GenerateSolution.preprocessors = [
    "nbgrader.preprocessors.LockCells",
    "nbgrader.preprocessors.ClearOutput",
    "nbgrader.preprocessors.ClearHiddenTests",
    "nbgrader.preprocessors.ClearMarkScheme",
    "nbgrader.preprocessors.Execute",
]
c.Execute.record_timing = False
c.Execute.coalesce_streams = True

# nbgrader's commands and formgrader's buttons go through proxlab.
c.GenerateAssignment.exporter_class = "proxlab.platforms.nbgrader.Releasing"
c.Autograde.exporter_class = "proxlab.platforms.nbgrader.Grading"
c.GenerateFeedback.exporter_class = "proxlab.platforms.nbgrader.Feedback"
c.ExchangeFactory.collect = "proxlab.platforms.exchange.Collect"
c.ExchangeFactory.release_feedback = "proxlab.platforms.exchange.ReleaseFeedback"
c.ExportApp.plugin_class = "proxlab.platforms.nbgrader.Export"
