// Attention takes its keys in blocks. key_blocks.cc turns a mask into a byte for each query and block, which
// is zero if the mask hides all of the block.
#pragma once

#include "kernels/products/panel.h"

namespace tercel::TERCEL_ISA {

constexpr Int kKeyBlock = kPanelColumns < 16 ? 16 : kPanelColumns;

}  // namespace tercel::TERCEL_ISA
