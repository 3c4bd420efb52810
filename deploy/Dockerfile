# From the root of the repository:
#   docker build -f deploy/Dockerfile --build-arg VERSION=1.0.0 -t pgratchet .
ARG GO_IMAGE=golang:1.26
ARG BASE_IMAGE=debian:stable-slim

FROM --platform=$BUILDPLATFORM $GO_IMAGE AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH
ARG VERSION=devel
RUN CGO_ENABLED=0 GOARCH=$TARGETARCH go build -trimpath -ldflags "-s -w -X main.version=$VERSION" -o /pgratchet ./cmd/pgratchet

FROM $BASE_IMAGE
# pg_dump must be no older than the source, and is best no newer than the target,
# so the image has every version, from the PostgreSQL project's own repository.
ARG PG_VERSIONS="13 14 15 16 17 18"
RUN export DEBIAN_FRONTEND=noninteractive \
 && apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates postgresql-common \
 && /usr/share/postgresql-common/pgdg/apt.postgresql.org.sh -y \
 && apt-get install -y --no-install-recommends $(printf 'postgresql-client-%s ' $PG_VERSIONS) \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 10001 --no-create-home --home-dir /tmp --shell /usr/sbin/nologin pgratchet
COPY --from=build /pgratchet /usr/local/bin/pgratchet
USER 10001
ENTRYPOINT ["pgratchet"]
CMD ["sync"]
