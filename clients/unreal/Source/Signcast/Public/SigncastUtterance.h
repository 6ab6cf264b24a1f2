#pragma once

#include "CoreMinimal.h"
#include "SigncastUtterance.generated.h"

/** A place in signing space. Left and Right are the signer's own. */
UENUM(BlueprintType)
enum class ESigncastPlace : uint8
{
	None,
	Left,
	Right,
	Offset,
};

/** A repeated movement of the head. */
UENUM(BlueprintType)
enum class ESigncastHead : uint8
{
	None,
	Shake,
	Nod,
};

/** The direction in which the trunk shifts. */
UENUM(BlueprintType)
enum class ESigncastTrunk : uint8
{
	None,
	Left,
	Right,
	Forward,
	Back,
};

/** The direction of the gaze. */
UENUM(BlueprintType)
enum class ESigncastGaze : uint8
{
	None,
	Left,
	Right,
	Up,
	Down,
};

/** A sign with its own controls, or a pause if Gloss is empty. */
USTRUCT(BlueprintType)
struct SIGNCAST_API FSigncastGloss
{
	GENERATED_BODY()

	/** A name in the lexicon, or fs-WORD to fingerspell. */
	UPROPERTY(EditAnywhere, BlueprintReadWrite, Category = "Signcast")
	FString Gloss;

	/** A multiplier of the sign's rate. */
	UPROPERTY(EditAnywhere, BlueprintReadWrite, Category = "Signcast", meta = (ClampMin = "0.1", ClampMax = "4"))
	float Speed = 1.f;

	/** Seconds to hold the sign's end. */
	UPROPERTY(EditAnywhere, BlueprintReadWrite, Category = "Signcast", meta = (ClampMin = "0"))
	float Hold = 0.f;

	/** The total number of times that the sign plays. */
	UPROPERTY(EditAnywhere, BlueprintReadWrite, Category = "Signcast", meta = (ClampMin = "1"))
	int32 Repeat = 1;

	UPROPERTY(EditAnywhere, BlueprintReadWrite, Category = "Signcast")
	ESigncastPlace Place = ESigncastPlace::None;

	/** Used if Place is Offset. Centimetres: X is forward, Y the signer's right and Z up. */
	UPROPERTY(EditAnywhere, BlueprintReadWrite, Category = "Signcast")
	FVector Offset = FVector::ZeroVector;

	/** Oculus viseme names, spread evenly over the sign. */
	UPROPERTY(EditAnywhere, BlueprintReadWrite, Category = "Signcast")
	TArray<FString> Visemes;

	/** The seconds of a pause. Requires an empty Gloss. */
	UPROPERTY(EditAnywhere, BlueprintReadWrite, Category = "Signcast", meta = (ClampMin = "0"))
	float Pause = 0.f;
};

/** Non-manual marking of the items with indices Start to End, both inclusive. */
USTRUCT(BlueprintType)
struct SIGNCAST_API FSigncastSpan
{
	GENERATED_BODY()

	UPROPERTY(EditAnywhere, BlueprintReadWrite, Category = "Signcast", meta = (ClampMin = "0"))
	int32 Start = 0;

	UPROPERTY(EditAnywhere, BlueprintReadWrite, Category = "Signcast", meta = (ClampMin = "0"))
	int32 End = 0;

	/** From -1 (lowered) to 1 (raised). */
	UPROPERTY(EditAnywhere, BlueprintReadWrite, Category = "Signcast", meta = (ClampMin = "-1", ClampMax = "1"))
	float Brows = 0.f;

	UPROPERTY(EditAnywhere, BlueprintReadWrite, Category = "Signcast")
	ESigncastHead Head = ESigncastHead::None;

	UPROPERTY(EditAnywhere, BlueprintReadWrite, Category = "Signcast")
	ESigncastTrunk Trunk = ESigncastTrunk::None;

	UPROPERTY(EditAnywhere, BlueprintReadWrite, Category = "Signcast")
	ESigncastGaze Gaze = ESigncastGaze::None;
};
