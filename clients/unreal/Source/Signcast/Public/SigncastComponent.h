#pragma once

#include "Components/ActorComponent.h"
#include "CoreMinimal.h"
#include "SigncastUtterance.h"
#include "SigncastComponent.generated.h"

class FSigncastSource;
class UAnimSequence;
class USigncastCharacter;

DECLARE_DYNAMIC_MULTICAST_DELEGATE_OneParam(FSigncastText, const FString&, Text);
DECLARE_DYNAMIC_MULTICAST_DELEGATE_ThreeParams(FSigncastEnding, const FString&, Id, const FString&, Ending, const FString&, Message);

/** Registers a Signcast source with Live Link from BeginPlay to EndPlay, and queues utterances. */
UCLASS(ClassGroup = "Signcast", meta = (BlueprintSpawnableComponent))
class SIGNCAST_API USigncastComponent : public UActorComponent
{
	GENERATED_BODY()

public:
	UPROPERTY(EditAnywhere, BlueprintReadWrite, Category = "Signcast")
	FString Url = TEXT("ws://127.0.0.1:8765/streams/default");

	/** Saved with the actor. If empty, the SIGNCAST_TOKEN environment variable is used. */
	UPROPERTY(EditAnywhere, BlueprintReadWrite, Category = "Signcast", meta = (PasswordField = true))
	FString Token;

	UPROPERTY(EditAnywhere, BlueprintReadWrite, Category = "Signcast")
	TObjectPtr<USigncastCharacter> Character;

	/** The Live Link subject for the body. The face subject has the suffix _Face. */
	UPROPERTY(EditAnywhere, BlueprintReadWrite, Category = "Signcast")
	FName Subject = TEXT("Signcast");

	/** Requests idle motion whenever nothing plays. */
	UPROPERTY(EditAnywhere, BlueprintReadWrite, Category = "Signcast")
	bool bIdle = true;

	/** Keeps a live source in place and facing forward. */
	UPROPERTY(EditAnywhere, BlueprintReadWrite, Category = "Signcast")
	bool bAnchor = false;

	UPROPERTY(BlueprintAssignable, Category = "Signcast")
	FSigncastText OnGloss;

	/** The text is empty when the caption ends. */
	UPROPERTY(BlueprintAssignable, Category = "Signcast")
	FSigncastText OnCaption;

	UPROPERTY(BlueprintAssignable, Category = "Signcast")
	FSigncastText OnStateChanged;

	/** An utterance has ended as finished, cancelled, refused, full or lost. */
	UPROPERTY(BlueprintAssignable, Category = "Signcast")
	FSigncastEnding OnEnded;

	/** Queues Glosses from the server's lexicon, and returns the utterance id. */
	UFUNCTION(BlueprintCallable, Category = "Signcast")
	FString PlayGlosses(const TArray<FString>& Glosses, FString Caption, bool bInterrupt);

	/** Queues Glosses with their controls and Spans, and returns the utterance id. */
	UFUNCTION(BlueprintCallable, Category = "Signcast", meta = (AutoCreateRefTerm = "Spans"))
	FString PlayUtterance(const TArray<FSigncastGloss>& Glosses, const TArray<FSigncastSpan>& Spans, FString Caption, bool bInterrupt);

	/** Queues Animation, a sequence for this character, and returns the utterance id. */
	UFUNCTION(BlueprintCallable, Category = "Signcast")
	FString PlayClip(const UAnimSequence* Animation, FString Caption, bool bInterrupt);

	/** Cancels the unsent, queued and playing utterances. */
	UFUNCTION(BlueprintCallable, Category = "Signcast")
	void Cancel();

	/** Sets the playback speed multiplier, from 0.1 to 4. */
	UFUNCTION(BlueprintCallable, Category = "Signcast")
	void SetSpeed(float Speed);

	/** Fades to the server's Style (empty for no style), at Strength from 0 to 1. */
	UFUNCTION(BlueprintCallable, Category = "Signcast")
	void SetStyle(FString Style, float Strength = 1.f);

	/** Returns connecting, refused, or the stream's state. */
	UFUNCTION(BlueprintPure, Category = "Signcast")
	FString GetState() const;

	/** Returns the milliseconds from a frame's arrival at the server to its display. */
	UFUNCTION(BlueprintPure, Category = "Signcast")
	float GetLatencyMs() const;

protected:
	virtual void BeginPlay() override;
	virtual void EndPlay(const EEndPlayReason::Type Reason) override;

private:
	TSharedPtr<FSigncastSource> Source;
	FGuid SourceGuid;
};
