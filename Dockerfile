# For macOS and Windows. docs/safety.md has the commands.
FROM python:3.14-slim
RUN apt-get update && apt-get install -y --no-install-recommends libseccomp2 && rm -rf /var/lib/apt/lists/*

# Without Landlock, student code runs as `nobody`. Only root may enter the folders that hold a course.
COPY . /opt/private/clone
# Sandboxed code cannot write .pyc files, so they are compiled here. The base image has none for the standard library.
RUN sh /opt/private/clone/autograder/proxlab/install_uv.sh /opt/private/uv \
    && /opt/private/uv/bin/uv venv --quiet --no-cache --no-managed-python --python 3.14 /opt/proxlab \
    && /opt/private/uv/bin/uv pip install --quiet --no-cache --python /opt/proxlab/bin/python --compile-bytecode \
        --constraint /opt/private/clone/constraints.txt /opt/private/clone \
    && rm -r /opt/private/clone /opt/private/uv \
    && chmod 700 /opt/private /opt/proxlab/share/proxlab
RUN python3 -m compileall -q -x '/(test|site-packages)/' /usr/local/lib/python3.14
RUN chmod 711 /tmp /var/tmp && /opt/proxlab/bin/python -c "import matplotlib.pyplot"

WORKDIR /opt/private/course
ENTRYPOINT ["/opt/proxlab/bin/proxlab"]
