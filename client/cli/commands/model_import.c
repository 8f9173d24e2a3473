#include "client/cli/commands/model.h"

static bfly_status run_import(invocation *run, bfly_error *error)
{
    bfly_checkpoint checkpoint;
    BFLY_TRY(checkpoint_read(run->operands[0], &checkpoint, error));
    bfly_status status = model_store(run, &checkpoint, error);
    bfly_checkpoint_clear(&checkpoint);
    return status;
}

const command_definition model_import_command = {
    .name = "model import",
    .synopsis = "FILE --name NAME",
    .summary = "Store a safetensors checkpoint as a model's next version, and activate it",
    .example = "bfly model import handset.safetensors --name handset",
    .least_operands = 1,
    .most_operands = 1,
    .flags = FLAG_BIT(NAME) | FLAG_BIT(NO_ACTIVATE) | FLAG_BIT(FORCE),
    .required_flags = FLAG_BIT(NAME),
    .run = run_import,
};
