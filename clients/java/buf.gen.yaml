# The Maven build runs this, with the generators that pom.xml pins.
version: v2
clean: true
inputs:
  - directory: ../../protos
    paths:
      - ../../protos/lastword/v1/inference.proto
      - ../../protos/lastword/v1/models.proto
plugins:
  - protoc_builtin: java
    protoc_path: target/tools/protoc.exe
    out: target/generated-sources/buf
  - local: target/tools/protoc-gen-grpc-java.exe
    out: target/generated-sources/buf
