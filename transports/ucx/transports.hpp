#pragma once

#include <string>

#include "stretto/codes.h"

/// The UCX transports and devices, such as "tcp/eth0", by which this process reached other ranks
/// when it last opened the ucx transport. Exported by that module, for stretto-info.
extern "C" STRETTO_EXPORT void stretto_ucx_transports(std::string& names);
