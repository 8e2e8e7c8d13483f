# Run `buf generate` in this folder.
version: v2
inputs:
  - directory: ../../protos
    paths:
      - ../../protos/lastword/v1/inference.proto
      - ../../protos/lastword/v1/models.proto
plugins:
  - local: [go, run, google.golang.org/protobuf/cmd/protoc-gen-go@v1.36.12]
    out: .
    opt: module=lastword.invalid/lastword
  - local: [go, run, google.golang.org/grpc/cmd/protoc-gen-go-grpc@v1.6.2]
    out: .
    opt: module=lastword.invalid/lastword
