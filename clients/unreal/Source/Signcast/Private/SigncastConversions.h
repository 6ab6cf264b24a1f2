// Converts between Unreal's types and the portable core's. Both use Unreal's axes.
#pragma once

#include "CoreMinimal.h"

THIRD_PARTY_INCLUDES_START
#include "Portable/Body.h"
#include "Portable/Client.h"
#include "Portable/Timecode.h"
THIRD_PARTY_INCLUDES_END

namespace signcast {

inline std::string ToCore(const FString& Text) { return TCHAR_TO_UTF8(*Text); }
inline Vector ToCore(const FVector& V) { return {V.X, V.Y, V.Z}; }
inline Rotation ToCore(const FQuat& Q) { return {Q.X, Q.Y, Q.Z, Q.W}; }
inline FString ToUnreal(const std::string& Text) { return UTF8_TO_TCHAR(Text.c_str()); }
inline FVector ToUnreal(Vector V) { return FVector(V.x, V.y, V.z); }
inline FQuat ToUnreal(Rotation Q) { return FQuat(Q.x, Q.y, Q.z, Q.w); }

// Returns the component-space transform of the bone with index `Bone`.
inline FTransform ComputeComponentTransform(const TArray<FTransform>& LocalTransforms, const TArray<int32>& Parents, int32 Bone) {
  return Bone == INDEX_NONE ? FTransform::Identity : LocalTransforms[Bone] * ComputeComponentTransform(LocalTransforms, Parents, Parents[Bone]);
}

}  // namespace signcast
