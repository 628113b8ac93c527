// The far end of the Go2's topics, on Cyclone's C interface. Usage: peer DOMAIN CONFIGURATION
//
// It publishes each LowState_ struct that comes on stdin, with a CRC of its own making, and prints a line of JSON for each
// LowCmd_. Its service "echo" answers with the API's number and the parameter, or fails with a negative number as the code.
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "dds/dds.h"
#include "go2.h"

#define GO(name) unitree_go_msg_dds__##name
#define API(name) unitree_api_msg_dds__##name

static dds_entity_t participant;

static uint32_t crc_of(const void *message, size_t size) {
  uint32_t crc = 0xFFFFFFFF, word;
  for (size_t at = 0; at + sizeof word < size; at += sizeof word) {
    memcpy(&word, (const char *)message + at, sizeof word);
    crc ^= word;
    for (int bit = 0; bit < 32; bit++) crc = crc << 1 ^ (crc >> 31 ? 0x04C11DB7 : 0);
  }
  return crc;
}

static dds_entity_t topic(const char *name, const dds_topic_descriptor_t *type) {
  return dds_create_topic(participant, type, name, NULL, NULL);
}

static bool take(dds_entity_t reader, void *message) {
  dds_sample_info_t info;
  return dds_take(reader, &message, &info, 1, 1) == 1 && info.valid_data;
}

static void print_command(const GO(LowCmd_) *command) {
  printf("{\"is_intact\": %d, \"motors\": [", command->crc == crc_of(command, sizeof *command));
  for (int number = 0; number < 20; number++) {
    const GO(MotorCmd_) *motor = &command->motor_cmd[number];
    printf("%s[%d, %.9g, %.9g, %.9g, %.9g, %.9g]", number ? ", " : "", motor->mode, motor->q, motor->dq, motor->tau, motor->kp,
           motor->kd);
  }
  puts("]}");
  fflush(stdout);
}

static void answer(dds_entity_t responses, const API(Request_) *request) {
  static char text[1 << 16];
  long long api = request->header.identity.api_id;
  API(Response_) response = {.header = {request->header.identity, {api < 0 ? api : 0}}, .data = text};
  response.binary._length = snprintf(text, sizeof text, "%lld %s", api, request->parameter);
  response.binary._buffer = (uint8_t *)text;
  dds_write(responses, &response);
}

int main(int count, char **arguments) {
  if (count != 3) return 2;
  dds_entity_t domain = dds_create_domain(atoi(arguments[1]), arguments[2]);
  if (domain < 0) return 1;
  participant = dds_create_participant(atoi(arguments[1]), NULL, NULL);
  dds_entity_t states = dds_create_writer(participant, topic("rt/lowstate", &GO(LowState__desc)), NULL, NULL);
  dds_entity_t commands = dds_create_reader(participant, topic("rt/lowcmd", &GO(LowCmd__desc)), NULL, NULL);
  dds_entity_t requests = dds_create_reader(participant, topic("rt/api/echo/request", &API(Request__desc)), NULL, NULL);
  dds_entity_t responses = dds_create_writer(participant, topic("rt/api/echo/response", &API(Response__desc)), NULL, NULL);

  static GO(LowState_) state;  // Static, so that their padding is zero
  static GO(LowCmd_) command;
  static API(Request_) request;
  setvbuf(stdin, NULL, _IONBF, 0);
  for (;;) {
    if (poll(&(struct pollfd){.fd = 0, .events = POLLIN}, 1, 1) > 0) {
      if (fread(&state, sizeof state, 1, stdin) != 1) return dds_delete(domain) != DDS_RETCODE_OK;
      state.crc = crc_of(&state, sizeof state);
      dds_write(states, &state);
    }
    if (take(commands, &command)) print_command(&command);
    if (take(requests, &request)) answer(responses, &request);
  }
}
