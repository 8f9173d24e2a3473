/* How the C library's heap holds on to freed memory. */
#ifndef BFLY_DAEMON_BASE_HEAP_H
#define BFLY_DAEMON_BASE_HEAP_H

/* Before any other thread starts. */
void heap_configure(void);

/* Gives the kernel every free page. Otherwise holes below the last block in use stay resident, and
 * the daemon keeps the size of its busiest moment. Other threads' allocations wait meanwhile.
 * Any thread. */
void heap_trim(void);

/* Gives back the free end of the calling thread's heap, which heap_trim() does only for the main
 * thread's. */
void heap_shrink_own(void);

#endif
