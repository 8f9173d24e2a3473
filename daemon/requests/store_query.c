#include "daemon/requests/store_query.h"

#include <stdlib.h>

static void run(errand *chore)
{
    store_query *query = CONTAINER_OF(chore, store_query, errand);
    query->read(query->request, query->request->service->registry.store, &query->error);
}

static void end(errand *chore)
{
    store_query *query = CONTAINER_OF(chore, store_query, errand);
    if (query->payload.iov_base)
        request_reserve_payload(query->request, &query->payload, &query->error);
    if (query->error.status == BFLY_OK)
        query->answer(query->request);
    else
        request_fail(query->request, &query->error);
}

bfly_status store_query_start(request *self, store_reader *read, store_answerer *answer)
{
    store_query *query = self->state;
    *query = (store_query){
        .errand = {.run = run, .end = end}, .request = self, .read = read, .answer = answer};
    errands_add(&self->service->registry.errands, &query->errand);
    return BFLY_OK;
}

void store_query_release(request *self)
{
    free(((store_query *)self->state)->payload.iov_base);
}
