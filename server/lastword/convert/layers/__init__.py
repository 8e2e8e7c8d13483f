"""What families are composed of. Each layer reads its weights from the checkpoint and adds its nodes."""
