FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -ldflags='-s -w' -o /out/ ./cmd/natron ./cmd/natron-minion

FROM debian:bookworm-slim
COPY --from=build /out/ /usr/local/bin/
COPY deploy/start-master deploy/add-reader deploy/add-parts /usr/local/bin/
RUN for name in salt salt-key salt-run salt-cp salt-call; do ln -s natron /usr/local/bin/$name; done
CMD ["natron", "master"]
