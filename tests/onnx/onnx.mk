# `make test-onnx-peers` checks import and export against PyTorch and ONNX Runtime. PEERS_PYTHON
# names a Python with torch, torchvision, timm, onnx, onnxruntime, onnxscript and safetensors.
# ONLY='resnet unet' picks the cases whose names contain those words; FILES adds ONNX files.

.PHONY: test-onnx-peers
test-onnx-peers: $(BUILD)/tensortally peers
	TENSORTALLY=$< $(PEERS_PYTHON) -B tests/onnx/peers.py $(ONLY) $(FILES)

$(filter check-onnx/%,$(TEST_SOURCES:tests/%_test.c=check-%)): $(BUILD)/tensortally
