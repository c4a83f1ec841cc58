# make test-faults: seeded campaigns against the real program. docs/failures.md describes them.

SEED ?= $(shell date +%s)
LENGTH ?= short
KILLS ?= $(if $(filter long,$(LENGTH)),500,40)
PODS ?= $(if $(filter long,$(LENGTH)),2000,100)

.PHONY: test-faults

test-faults: test-tools bin/minilet
	FAULTS_SEED=$(SEED) FAULTS_KILLS=$(KILLS) FAULTS_PODS=$(PODS) FAULTS_LENGTH=$(LENGTH) \
		go test -tags privileged -exec $(TESTHOST_COMMAND) -count=1 -parallel=16 -v -timeout=$(if $(filter long,$(LENGTH)),2h,20m) \
		-run '$(value RUN)' $(TESTFLAGS) ./test/faults
