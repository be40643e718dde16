/* A compiled model, loaded at run time. */
#pragma once
#include "abi.h"
#include "check.h"
#include <dlfcn.h>

typedef struct {
    void *handle;
    __typeof__(model_create) *create;
    __typeof__(model_run) *run;
    __typeof__(model_error) *error;
    __typeof__(model_destroy) *destroy;
} library;

static library load(const char *path) {
    library model = {.handle = dlopen(path, RTLD_NOW)};
    CHECK_THAT(model.handle, dlerror());
    CHECK_THAT(*(void **)&model.create = dlsym(model.handle, "model_create"), dlerror());
    CHECK_THAT(*(void **)&model.run = dlsym(model.handle, "model_run"), dlerror());
    CHECK_THAT(*(void **)&model.error = dlsym(model.handle, "model_error"), dlerror());
    CHECK_THAT(*(void **)&model.destroy = dlsym(model.handle, "model_destroy"), dlerror());
    return model;
}
