# make [GAME=hex7] [DEVICE=cpu|gpu] [ARCH=75]     builds build/cpu/azero-GAME or build/sm_ARCH/...
# make install [PREFIX=/usr/local] [GAMES=...]    make dist    make clean
GAME ?= connect4
GAMES ?= connect4 tictactoe gobang9 hex7 reversi6 reversi8 go7
PREFIX ?= /usr/local
BUILD ?= build
CFLAGS ?= -O3 -march=native -fno-math-errno -fno-trapping-math
NVCC ?= nvcc
NVCCFLAGS ?= -O3 --use_fast_math
WARNINGS = -Wall -Wextra -Wno-unused-parameter -Wno-missing-field-initializers -Wno-unknown-pragmas
OPENMP ?= $(shell echo 'int main(){}' | $(CC) -fopenmp -include omp.h -x c - -o /dev/null \
	2>/dev/null && echo -fopenmp)
VERSION = $(shell sed -n 's/.*define VERSION "\(.*\)"/\1/p' support/base.h)

CARD := $(shell nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null \
	| sed -n '1s/^\([0-9]*\)\.\([0-9]\)$$/\1\2/p')
DEVICE ?= $(if $(and $(CARD),$(shell command -v $(NVCC))),gpu,cpu)
ARCH ?= $(or $(CARD),75)
# Hopper's wgmma needs the target 90a. Other targets carry PTX too, so newer cards can run them.
# With CHIP, ARCH's PTX is compiled now for that newer card, as its driver would do at every start.
TARGET = $(patsubst 90,90a,$(ARCH))
PTX = $(if $(or $(CHIP),$(filter 90,$(ARCH))),,-gencode=arch=compute_$(ARCH)$(COMMA)code=compute_$(ARCH))
GENCODE = -gencode=arch=compute_$(TARGET),code=sm_$(or $(CHIP),$(TARGET)) $(PTX)
COMMA = ,

# For gobang6k4: GAME "gobang6k4", GAME_gobang6k4, GAME_gobangNkK, SIZE 6 and LINE 4.
DEFINES = -DDATA='"../share/azero"' -DGAME='"$*"' -DGAME_$* $(shell echo $* | sed -nE \
	's/^([a-z_]+)([1-9][0-9]?)$$/-DGAME_\1N -DSIZE=\2/p; \
	 s/^([a-z_]+)([1-9][0-9]?)k([1-9][0-9]?)$$/-DGAME_\1NkK -DSIZE=\2 -DLINE=\3/p')

ifeq ($(DEVICE),gpu)
BIN = $(BUILD)/sm_$(ARCH)$(CHIP:%=-on-%)
COMPILE = $(NVCC) $(NVCCFLAGS) $(GENCODE) $(DEFINES) -x cu $< -o $@.$$$$ && mv $@.$$$$ $@
else
BIN = $(BUILD)/cpu
COMPILE = $(CC) $(CFLAGS) $(WARNINGS) $(OPENMP) $(DEFINES) -x c $< -o $@.$$$$ -lm && mv $@.$$$$ $@
endif
SOURCES = azero.cu games.h nn.h $(wildcard support/*.h kernels/*.h commands/*.h) Makefile

all: $(BIN)/azero-$(GAME)

# Each target is made under another name and then moved, since several builds may run at once.
$(BIN)/azero-%: $(SOURCES) | $(BIN) $(BUILD)/share/azero
	@echo "building $@" >&2
	@$(COMPILE)

# tests/NAME.c includes the whole program, and runs on either device: test-NAME-GAME.
define TEST_RULE
$(BIN)/test-$(1)-%: tests/$(1).c $(SOURCES) $(wildcard tests/*.h) | $(BIN) $(BUILD)/share/azero
	@$$(COMPILE)
endef
$(foreach name,$(basename $(notdir $(wildcard tests/*.c))),$(eval $(call TEST_RULE,$(name))))

$(BUILD)/solve: tools/solve.c support/base.h support/lines.h | $(BUILD)/share/azero
	@$(CC) $(CFLAGS) $(WARNINGS) $(OPENMP) $< -o $@

$(BIN):
	@mkdir -p $@

# A program finds its data in ../share/azero, here as when installed.
$(BUILD)/share/azero:
	@mkdir -p $(@D) && ln -sfnr data $@.$$$$ && mv -T $@.$$$$ $@

LIST = $(shell sed -n 's|^#.*// game: ||p' games.h | paste -sd, | sed 's/,\([a-z]\)/, \1/g')

# For run.sh and the tests.
bin:
	@echo $(BIN)
known-%:
	@! $(CC) $(DEFINES) -M -x c games.h 2>&1 | grep -q 'unknown game'
games:
	@echo '$(LIST)'

install: $(GAMES:%=$(BIN)/azero-%) $(BUILD)/solve
	install -d "$(DESTDIR)$(PREFIX)/bin" "$(DESTDIR)$(PREFIX)/share/azero"
	install $(GAMES:%=$(BIN)/azero-%) "$(DESTDIR)$(PREFIX)/bin"
	install $(BUILD)/solve "$(DESTDIR)$(PREFIX)/bin/azero-solve"
	install tools/sweep.py "$(DESTDIR)$(PREFIX)/bin/azero-sweep"
	install -m 644 data/* "$(DESTDIR)$(PREFIX)/share/azero"

dist:
	mkdir -p dist
	tar czf dist/azero-$(VERSION).tar.gz --transform 's,^,azero-$(VERSION)/,' --exclude __pycache__ \
		azero.cu games.h nn.h Makefile run.sh test.sh *.md support kernels commands tests tools docs data

clean:
	rm -rf $(BUILD) dist

.PHONY: all bin games install dist clean
