ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev
COPY pyproject.toml setup.py constraints.txt README.md /src/
COPY proxy /src/proxy
RUN python -m pip wheel --no-deps --wheel-dir /src/dist /src
RUN python -m venv --without-pip /opt/forebay \
    && python -m pip --python /opt/forebay/bin/python install --constraint /src/constraints.txt \
        "$(echo /src/dist/*.whl)[jwt,mysql,postgres]"
# A wheel without the compiled request path would work, only slower.
RUN /opt/forebay/bin/python -c "from forebay.native import is_compiled; assert is_compiled()"

FROM ${BASE}
COPY --from=build /opt/forebay /opt/forebay
# The kubelet and Prometheus dial the pod's address. RESP stays on loopback.
ENV PATH=/opt/forebay/bin:$PATH PYTHONDONTWRITEBYTECODE=1 FOREBAY_ADMIN=0.0.0.0:9380
USER 65532:65532
EXPOSE 9380
ENTRYPOINT ["forebay"]
CMD ["serve"]
