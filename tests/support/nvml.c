/* A stand-in for libnvidia-ml. $STAND_IN_GPUS names a file with a line per card: TOTAL_MIB USED_MIB MAJOR NAME.
 * A card whose name ends in "split" is in MIG mode, and its slices are the last lines, with MIG in their names. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct { unsigned long long total, used; int major; char name[64]; } Card;
static Card cards[16];
static unsigned count, slices;
static int is_slice(Card *card) { return strstr(card->name, " MIG ") != NULL; }

int nvmlInitWithFlags(unsigned flags) {
    FILE *file = fopen(getenv("STAND_IN_GPUS"), "r");
    if (!file) return 9;
    Card *card = cards;
    while (fscanf(file, "%llu %llu %d %63[^\n]", &card->total, &card->used, &card->major, card->name) == 4) card++;
    count = slices = 0;
    while (card-- > cards) is_slice(card) ? slices++ : count++;
    return fclose(file);
}
int nvmlInit(void) { return nvmlInitWithFlags(0); }
int nvmlShutdown(void) { return 0; }
const char *nvmlErrorString(int code) { return "stand-in error"; }
int nvmlSystemGetDriverVersion(char *text, unsigned size) { strcpy(text, "580.1"); return 0; }
int nvmlDeviceGetCount_v2(unsigned *result) { *result = count; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, Card **result) { *result = cards + index; return 0; }
int nvmlDeviceGetName(Card *card, char *text, unsigned size) { strcpy(text, card->name); return 0; }
int nvmlDeviceGetUUID(Card *card, char *text, unsigned size) {
    sprintf(text, "%s-%04d-abcd", is_slice(card) ? "MIG" : "GPU", (int)(card - cards));
    return 0;
}
int nvmlDeviceGetCudaComputeCapability(Card *card, int *major, int *minor) {
    *major = card->major;
    *minor = 0;
    return 0;
}
int nvmlDeviceGetMemoryInfo(Card *card, unsigned long long *memory) {
    memory[0] = card->total << 20;
    memory[1] = (card->total - card->used) << 20;
    memory[2] = card->used << 20;
    return 0;
}
int nvmlDeviceGetMigMode(Card *card, unsigned *now, unsigned *pending) {
    *now = *pending = strstr(card->name, "split") != NULL;
    return 0;
}
int nvmlDeviceGetMaxMigDeviceCount(Card *card, unsigned *result) { *result = 7; return 0; }
int nvmlDeviceGetMigDeviceHandleByIndex(Card *card, unsigned index, Card **result) {
    *result = cards + count + index;
    return index < slices ? 0 : 6;
}
int nvmlDeviceGetComputeRunningProcesses_v3(Card *card, unsigned *found, void *processes) { *found = 0; return 0; }
